# Learn domains one after another and forget little. docs/continual.md explains the method.
model: google-t5/t5-small
src: en
tgt: de
# data: my/domains        # domain folders or files; the bundled sample by default
# domains: [medical, law] # learnt in this order; all by default
# general: my/general     # a folder with unlabelled.en; keeps up quality on other text
# continues: runs/january # add domains to a finished run, whose training files may be gone
methods: [base, scd-plus]
output: runs/scd_plus

train:
  steps: 150
  learning_rate: 3e-4
  warmup_steps: 30
  dropout: 0 # better on dev in a stage this short; remove it for longer ones
  batch_tokens: 600
  batches_per_step: 2 # shared among the workers, so also the most workers that a stage uses
