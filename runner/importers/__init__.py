"""Makes cases from other tools' files. Each importer maps its format onto the built-in ops."""
