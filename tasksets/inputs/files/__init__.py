"""Pictures and volumes on disk, and finding them."""
