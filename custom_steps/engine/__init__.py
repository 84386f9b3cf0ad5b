"""What runs any sum of terms under any family. It names neither."""
