"""The spiders under test. Each module holds one way to run them, under the same class names."""
