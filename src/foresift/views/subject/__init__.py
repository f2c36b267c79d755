"""What a picture is of: where its subject lies, whether it has one, and what is only print."""
