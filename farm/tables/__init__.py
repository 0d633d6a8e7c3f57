"""Result rows as tables: parameters down and providers across."""
