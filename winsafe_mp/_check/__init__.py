"""Prove that an env factory works in a spawned worker, or say exactly why it does not.

A trial: one real worker that runs one factory.
A stage: one step of that, such as "build" or "reset".
A fault: one reason why the factory cannot work, with its fix.
"""
