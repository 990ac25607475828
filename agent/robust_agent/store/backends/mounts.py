"""Which files other machines may share. Only Linux says."""

import re
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")
_SHARED = re.compile(
    r"nfs4?|cifs|smb3|smbfs|9p|afs|ceph|lustre|gpfs|beegfs|gfs2|ocfs2|virtiofs|vboxsf"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|juicefs|gcsfuse|s3fs|rclone|blobfuse2?|grpcfuse)"
)


def network_file_system(path: Path) -> str | None:
    """Its kind, if the path lies on one."""
    kinds = {}
    for line in MOUNTS.read_text(errors="surrogateescape").splitlines() if MOUNTS.exists() else ():
        _, folder, kind, *_ = line.split(" ")
        kinds[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), folder))] = kind
    real = path.resolve()
    kind = next((kinds[place] for place in (real, *real.parents) if place in kinds), "")
    return kind if _SHARED.fullmatch(kind) else None
