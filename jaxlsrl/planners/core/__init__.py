"""What all planners share: the problem, the loop, its gradient rule and the solution."""
