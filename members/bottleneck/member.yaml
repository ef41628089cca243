tasks: [multiclass, multilabel]
presets: [furniture, planet]
