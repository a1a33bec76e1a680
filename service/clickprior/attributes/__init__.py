"""What the values of users, contexts and ads mean, and how they become arrays.

May import: no other package.
"""
