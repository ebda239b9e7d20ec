cluster_name: toy
provider: {type: toy, shop: /run/lab/shop}
