from failgraph.text.language import captured, find, identify, is_named, languages, numerals, pattern, words
