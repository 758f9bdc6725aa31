# SCD paper, Table 9: alpha and beta. `scd` itself is the row for 0.5.
# Never run at full size. docs/paper.md has the data, and what the paper leaves open.
model: facebook/mbart-large-50-many-to-many-mmt
src: de
tgt: en
data: data/multi-domain
output: runs/scd-paper

domains: [it, koran]
methods: [scd]
variants:
  scd-0.1: {method: scd, scd.alpha: 0.1, scd.beta: 0.1}
  scd-0.3: {method: scd, scd.alpha: 0.3, scd.beta: 0.3}
  scd-0.7: {method: scd, scd.alpha: 0.7, scd.beta: 0.7}
  scd-0.9: {method: scd, scd.alpha: 0.9, scd.beta: 0.9}
  scd-1.0: {method: scd, scd.alpha: 1.0, scd.beta: 1.0}
eval: {baseline: scd, stages: last}

train:
  steps: 10000
  learning_rate: 5e-5
  warmup_steps: 4000
  adam_betas: [0.9, 0.98]
  label_smoothing: 0.1
  clean: false
  batch_tokens: 1024
  batches_per_step: 16 # 8 GPUs with an update frequency of 2
scd: {alpha: 0.5, beta: 0.5}
decode: {beam: 4, length_penalty: 0.6}
resources: {workers: 8, device: gpu}
