"""Information theory on finite tables. Arrays in, numbers out; everything is in bits."""
