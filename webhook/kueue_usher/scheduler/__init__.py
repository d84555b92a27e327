"""Our model of Kueue's scheduler: its quota arithmetic, its preemption, and a replay of its cycles."""
