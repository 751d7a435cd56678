"""What the importers of model files share."""
