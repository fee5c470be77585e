"""What memory can say of a config before it ships."""
