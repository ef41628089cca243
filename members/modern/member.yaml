tasks: [multilabel]
presets: [planet]
