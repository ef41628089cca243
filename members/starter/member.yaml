presets: []
