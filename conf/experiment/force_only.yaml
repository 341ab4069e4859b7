# @package _global_
# U(1) without the learned shift: a longer trajectory, whose force lowers the barrier at P = pi.
network: {patch: 0}
dynamics: {nleapfrog: 12, eps: 0.13}
steps: {nepoch: 500}
loss: {plaq_weight: 0.0}
