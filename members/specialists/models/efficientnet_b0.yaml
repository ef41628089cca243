backbone: efficientnet_b0.ra_in1k
size: 224
batch: 32
epochs: 10
rate: 0.001
most_clusters: 4
largest_cluster: 8
