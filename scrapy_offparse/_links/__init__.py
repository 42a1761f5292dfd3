"""Link extraction."""
