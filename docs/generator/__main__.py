from docs.generator import DOCS, stale_pages

for path, text in stale_pages().items():
    path.write_text(text, "utf-8")
    print(f"Updated {path.relative_to(DOCS.parent)}")
