"""Which value each setting has, who may override it, and what is none of our business."""
