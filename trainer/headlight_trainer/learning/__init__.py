"""When and how algorithms learn: collecting steps, drawing minibatches and stepping optimizers."""
