"""Pure geometry: resizing, cameras and rendering."""
