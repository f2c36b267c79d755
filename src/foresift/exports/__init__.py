"""Turn a file of verdicts into what other programs read: tables, MegaDetector JSON, Raven tables and XMP."""
