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
