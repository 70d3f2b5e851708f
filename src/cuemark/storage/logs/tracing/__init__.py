"""What the importers of tracers share. A tracer logs an SDK's or a framework's values, not the bodies."""
