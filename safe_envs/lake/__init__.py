"""CostlyFrozenLake: ``FrozenLake-v1`` with ice that costs."""

from safe_envs.lake.maps import MAPS, generate_random_map, parse_map, read_map

__all__ = ["MAPS", "generate_random_map", "parse_map", "read_map"]
