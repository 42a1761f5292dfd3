"""Records a callback's output, sifts it, and plays it back."""
