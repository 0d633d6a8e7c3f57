"""The pure parts of `farm bisect`: which commits to try, and what their rows say of them."""
