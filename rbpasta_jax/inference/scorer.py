def may_involve(*a): return True
