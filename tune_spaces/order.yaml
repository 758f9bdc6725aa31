# The order of the domains, for any job that learns them one after another.
orders: all # or a number to sample, or lists such as [[it, law], [law, it]]
