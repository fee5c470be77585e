from failgraph.text.language import captured, find, languages, numerals, pattern, words
