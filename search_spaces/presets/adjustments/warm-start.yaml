# With --from. The earlier run has searched already, so only its best trials go on.
baseline: {trials: 1}
stage_one: {trials: 2}
stage_two: {trials: 1}
