"""The built-in rules, a package for each group. Within a group, the engine tries them in the order of their files."""
