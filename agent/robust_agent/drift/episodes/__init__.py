"""From alarms to changes and episodes, in words."""
