"""One module for each part of the site. Importing it adds its pages.

What was typed goes to the service through `validate_call`, which holds it to the same limits as over REST.
"""
