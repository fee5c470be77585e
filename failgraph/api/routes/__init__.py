"""The REST routes and the OTLP receiver. Each checks its input and calls the service."""
