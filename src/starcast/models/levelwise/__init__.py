"""What CF-NADE, CF-NSVADE and the RBM share: networks that give each rating level a logit.

    outputs = row terms + column terms + basisᵀ (decoder[column] · code[row])
    logits  = top(outputs)
    prediction = Σ level × softmax(logits)

Each model says how a row's ratings become its code and terms, what `top` is, and how it learns.
"""
