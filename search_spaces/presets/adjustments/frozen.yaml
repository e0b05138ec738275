# A frozen backbone. Its features are the same in every epoch, so a head soon learns its targets by heart,
# and refreshing them would only hand it back the given labels.
relabel: {refresh: 0}
