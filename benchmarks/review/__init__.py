"""Reviews, with `true_label` as the reviewer, and annotators' votes."""
