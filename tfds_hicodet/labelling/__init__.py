"""Labels as people make them: labels.csv, and the exports of Label Studio, CVAT and labelme."""
