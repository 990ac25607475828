name: handwriting
model: digits
kind: image
data: digits.npz
sets:
  adversarial: {path: adversarial.npy, same_rows: true}
versions:
  plain: networks.py:plain
  augmented: networks.py:augmented
perturbations:
  noise: {withstand: 0.1}
  brightness:
  contrast:
  blur: {severities: [0.4, 0.6, 0.8, 1, 1.5]}
  rotation:
  occlusion:
