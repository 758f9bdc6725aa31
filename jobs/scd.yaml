# Learn domains one after another, with SCD and with plain fine-tuning. docs/jobs.md has every key.
model: google-t5/t5-small
src: en
tgt: de
# data: my/domains        # domain folders or files; the bundled sample by default
# domains: [medical, law] # learnt in this order; all by default
methods: [base, finetune, scd]
output: runs/scd
seed: 0

train:
  steps: 150
  learning_rate: 3e-4
  warmup_steps: 30
  dropout: 0 # better on dev in a stage this short; remove it for longer ones
  batch_tokens: 600
  batches_per_step: 2 # shared among the workers, so also the most workers that a stage uses

scd:
  alpha: 0.5
  beta: 0.5
