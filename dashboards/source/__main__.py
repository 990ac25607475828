from dashboards.source.generate import FOLDER, documents

for name, text in documents().items():
    (FOLDER / name).write_text(text)
