# Two periodic convolutions before the dense network.
filters: [8, 8]
sizes: [3, 3]
pool: [2, 2]
