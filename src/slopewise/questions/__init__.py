"""The public verbs and shortcuts. Each describes scenarios, and has the engine run them."""
