"""Tests for positive selection."""
