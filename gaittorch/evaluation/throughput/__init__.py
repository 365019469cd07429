"""How fast each stage and each method runs here, and how fast it could."""
