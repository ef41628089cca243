tasks: [multiclass]
presets: [furniture]
