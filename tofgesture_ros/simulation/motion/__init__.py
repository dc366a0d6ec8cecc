"""Human motion for both renderers: body model, actors, gestures and background activities."""
