# Learn domains one after another, with SCD and with plain fine-tuning. docs/jobs.md has every key.
model: google-t5/t5-small
src: en
tgt: de
# data: my/domains        # domain folders or files; the bundled sample by default
# domains: [medical, law] # learnt in this order; all by default
methods: [base, finetune, scd]
output: runs/scd
seed: 0

# Each stage ends when it stops gaining on dev, and its settings follow the model and the data.
# train:
#   epochs: 2
#   learning_rate: 3e-4
# scd:
#   beta: 0.5 # adds the paper's contrastive term
