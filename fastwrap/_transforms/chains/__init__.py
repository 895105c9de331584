"""What a chain of wrappers does, in any API and from any library, as read from its traits."""
